"""What all routes share: authorization, limits, error responses and security headers."""
