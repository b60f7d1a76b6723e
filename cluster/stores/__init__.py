"""Jobs on whole stores: importing into one, and serving one."""
