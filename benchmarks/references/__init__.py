"""Problems with independently known answers, which the benchmarks and the tests share."""
