"""Training in less memory than it needs: time against share of memory."""
