import os

os.environ["GRPC_DNS_RESOLVER"] = "native"  # The pods' names are only in /etc/hosts.
