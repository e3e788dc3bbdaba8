"""Where each window type cuts time, and what a CTI settles. A geometry holds no events."""
