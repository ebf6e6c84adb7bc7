"""Quantised, compiled and LoRA jobs, and jobs in phases, in less GPU memory than they need."""
