"""Where each window type cuts time, and what a CTI settles. An assigner searches slices, and holds none."""
