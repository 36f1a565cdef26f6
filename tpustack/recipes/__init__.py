"""How a job's packages and its framework are installed. The agent, `check` and the compiler all follow these."""
