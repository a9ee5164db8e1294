"""The algorithms that two back ends, or a public function, run."""
