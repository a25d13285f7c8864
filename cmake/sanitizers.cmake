# Builds under a sanitizer.
