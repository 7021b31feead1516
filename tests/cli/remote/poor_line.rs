//! Servers that stall, refuse for a while, or send something else than the file.
