"""Results in and out: importing, comparing, publishing and auditing."""
