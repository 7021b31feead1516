//! The folders in which other programs keep their models on this machine.
