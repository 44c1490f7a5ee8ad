# An application without sources, of which RIOT can be asked about a board.
APPLICATION = empty

include $(RIOTBASE)/Makefile.include
