"""The files that hold code which torch wrote, and so are never a line of the user's."""

# Shell patterns. Inductor names a file by its hash, in a cache that may be anywhere.
GENERATED_FILES = ("<eval_with_key>*", "*/torchinductor_*", f"*??/c{'[a-z2-7]' * 51}.py")
