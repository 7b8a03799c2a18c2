"""What travels between devices. Bytes in, values out: no socket, disk or clock."""
