# Access, settings, limits and monitoring, on real servers.
embedserve_pytest(operations)
