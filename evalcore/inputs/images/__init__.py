"""Sets of images, in folders, archives and arrays, and files of their features."""
