"""The ZLAC8015D board for two hub motors, over Modbus RTU."""
