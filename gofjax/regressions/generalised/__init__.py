"""Any family, with any of its parameters given by a formula through a link."""
