"""Routes that are compatible with Google's discontinued Perspective API, v1alpha1."""
