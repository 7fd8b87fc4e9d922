"""The built-in attacks, one plugin per module. Modules with a leading underscore hold shared code."""
