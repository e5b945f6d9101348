# Clusters under faults, and as they are deployed.
embedserve_pytest(cluster)
# Each of its waits has a limit, and its long form runs for as many rounds as it is told.
set_tests_properties(cluster.test_faults PROPERTIES TIMEOUT 0)
