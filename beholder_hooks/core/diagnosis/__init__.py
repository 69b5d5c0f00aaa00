"""Rules that turn censuses into findings. `docs/findings.md` lists their thresholds."""
