"""The settings that the commands share, in groups. Families and tasks declare their own."""
