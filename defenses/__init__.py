"""The built-in defenses, one plugin per module. Modules with a leading underscore hold shared code."""
