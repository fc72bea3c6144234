"""What all the code stands on: records, arrays under transforms, caches and the machine."""
