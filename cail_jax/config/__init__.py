"""How the parts' own configs become one flat config with presets, and back."""
