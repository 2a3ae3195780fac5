"""MAVLink 1 and 2, with the message definitions of pymavlink."""
