import os
import sys

from servers import BUILD

sys.path.insert(0, str(BUILD / "python"))
os.environ.pop("EMBEDSERVE_TOKEN", None)
os.environ["PATH"] += ":/usr/sbin"  # For ip and nft.
os.environ["GRPC_DNS_RESOLVER"] = "native"  # The pods' names are only in /etc/hosts.
