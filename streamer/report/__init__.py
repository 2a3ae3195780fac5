"""An HTML report of which samples were missing and how they were repaired."""
