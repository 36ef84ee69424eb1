"""`reconcile demo`: the whole product on loopback, with real faults."""
