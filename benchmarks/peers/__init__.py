"""Small programs around the libraries that bundlekit is measured against."""
