"""What the sinks that keep a table equal to the CHT share: `adapters.sql` and `adapters.delta`."""
