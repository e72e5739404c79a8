# `make real-model` has a real llama-server judge reviews. It needs micromamba, mamba or conda.

CONDA = $(shell command -v micromamba || command -v mamba || echo conda)

.PHONY: real-model

real-model: .venv/.dev .tools/llama/.ready .tools/small-model.gguf
	$(BIN)/python -m pytest --capture=no tests/real_model/check_verdicts.py

.tools/llama/.ready:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.tools/llama --override-channels \
		--channel conda-forge 'llama.cpp=9222=cpu*'
	@touch $@

.tools/small-model.gguf: tests/real_model/requirements.txt tests/real_model/write_gguf.py | .venv/.dev
	$(BIN)/python -m venv --clear .tools/gguf
	.tools/gguf/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	HF_HOME=.tools/gguf/downloads HF_HUB_DISABLE_TELEMETRY=1 \
		.tools/gguf/bin/python tests/real_model/write_gguf.py $@.part
	mv $@.part $@
