"""What a run finds, how it is judged, and the record it is kept in."""
