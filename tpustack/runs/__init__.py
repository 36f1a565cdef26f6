"""The client for deployed runs: status, waiting, downloads and SSH."""
