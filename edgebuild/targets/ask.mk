# Read after an application's Makefile. Writes each variable in EDGEBUILD_ASKED to a file of its name.
.PHONY: edgebuild-ask
edgebuild-ask:
	@:$(foreach name,$(EDGEBUILD_ASKED),$(file >$(EDGEBUILD_ANSWERS)/$(name),$($(name))))
