# AWS's own library for unpacking Kinesis aggregates, which rowferry's are checked with.
install_deaggregator() { install_node deaggregator aws-kinesis-agg@4.2.8; }
