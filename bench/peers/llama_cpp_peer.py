"""llama.cpp's side of serve.py and quantize.py. It runs in the environment that `prepare` makes.

convert FOLDER         writes F16.gguf, Q8_0.gguf and Q4_0.gguf into a Llama model's folder
time FILE FLASH        prints tokens a second for each workload
score FILE TOKENS      prints the mean loss of the samples in a JSON file
"""

import ctypes
import json
import os
import random
import sys
import time
from pathlib import Path

import gguf
import llama_cpp as api
import numpy

from peers.serving import WORKLOADS, rate_of

THREADS = len(os.sched_getaffinity(0))


def convert(folder: Path) -> None:
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    size = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(folder / "F16.gguf", "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # Its rotation pairs neighbouring channels.
            tensor = tensor.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        values = tensor.float() if tensor.dim() == 1 else tensor.half()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    for kind in ("Q8_0", "Q4_0"):
        settings = api.llama_model_quantize_default_params()
        settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
        # As ours are, so that both have the same bits a weight.
        settings.token_embedding_type = settings.output_tensor_type = api.GGML_TYPE_Q8_0
        source, target = (bytes(folder / f"{name}.gguf") for name in ("F16", kind))
        assert api.llama_model_quantize(source, target, ctypes.byref(settings)) == 0


class Model:
    def __init__(self, file: Path, flash: bool, sequences: int) -> None:
        model = api.llama_model_load_from_file(bytes(file), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = 512 * sequences, sequences
        settings.n_threads = settings.n_threads_batch = THREADS
        settings.flash_attn_type = int(flash)
        self.context = api.llama_init_from_model(model, settings)
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.batch = api.llama_batch_init(512, 0, 1)

    def forget(self) -> None:
        api.llama_memory_clear(api.llama_get_memory(self.context), False)

    def run(self, sequences: list[list[int]], first: int, every: bool = False) -> numpy.ndarray:
        """The logits of each sequence's last token, or of every token."""
        batch, wanted = self.batch, 0
        batch.n_tokens = 0
        for sequence, tokens in enumerate(sequences):
            for offset, token in enumerate(tokens):
                row = batch.n_tokens
                batch.token[row], batch.pos[row] = token, first + offset
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = every or offset + 1 == len(tokens)
                wanted += batch.logits[row]
                batch.n_tokens += 1
        assert api.llama_decode(self.context, batch) == 0
        logits = api.llama_get_logits(self.context)
        return numpy.ctypeslib.as_array(logits, (wanted, self.vocabulary))

    def seconds_for(self, streams: int, prompt: int, new: int) -> float:
        self.forget()
        tokens = [random.choices(range(self.vocabulary), k=prompt) for _ in range(streams)]
        start, position = time.perf_counter(), 0
        for _ in range(new):
            logits = self.run(tokens, position)
            position += len(tokens[0])
            tokens = logits.argmax(1)[:, None].tolist()
        return time.perf_counter() - start

    def loss(self, tokens: list[int]) -> float:
        self.forget()
        logits = self.run([tokens], 0, every=True)[:-1]
        logits -= logits.max(1, keepdims=True)
        chosen = logits[numpy.arange(len(logits)), tokens[1:]]
        return float((numpy.log(numpy.exp(logits).sum(1)) - chosen).mean())


def main() -> None:
    command, path, *rest = sys.argv[1:]
    api.llama_backend_init()
    if command == "convert":
        convert(Path(path))
    elif command == "time":
        model = Model(Path(path), rest[0] == "flash", max(load.streams for load in WORKLOADS))
        model.seconds_for(1, 8, 2)
        print(json.dumps([rate_of(load, model.seconds_for) for load in WORKLOADS]))
    else:
        model, samples = Model(Path(path), False, 1), json.loads(Path(rest[0]).read_text())
        print(sum(map(model.loss, samples)) / len(samples))


if __name__ == "__main__":
    main()
