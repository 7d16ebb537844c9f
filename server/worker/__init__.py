"""The process that fits. The API imports only its supervisor, and so never loads torch."""
