"""The Stan engine: `toolchain` installs and finds CmdStan, `programs` compiles, `nuts` samples."""
