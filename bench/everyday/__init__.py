"""Default calls on ordinary small data, each as the first in its process."""
