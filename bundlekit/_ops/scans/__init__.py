"""What `dedup`, `fingerprint` and `index` share: reading deliveries, and reporting on them task by task."""
