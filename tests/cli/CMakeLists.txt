# embedctl against a real server.
embedserve_pytest(cli)
