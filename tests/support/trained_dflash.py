"""A small DFlash head, which the `dflash` package's model learns from a real model's replies."""

import torch
import transformers
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence

from support.block_drafters import dflash
from support.checkpoints import write_config

BLOCK_SIZE = 8
TAPS = [1, 10, 20, 27]
BATCH_SIZE = 32
ANCHORS_PER_TEXT = 24
LEARNING_RATE = 2e-3
# A draft counts only if those before it were right.
WEIGHT_PER_POSITION = 0.75
UNKNOWN = -100


class TrainedHead:
    def __init__(self, target, replies, steps):
        """A reply has `tokens`, which start with `prompt_length` of its prompt."""
        self.target = target.requires_grad_(False)
        sizes = "vocab_size hidden_size intermediate_size num_attention_heads num_key_value_heads"
        config = transformers.Qwen3Config(
            **{name: getattr(target.config, name) for name in [*sizes.split(), "head_dim"]},
            architectures=["DFlashDraftModel"],
            num_hidden_layers=2,
            num_target_layers=target.config.num_hidden_layers,
            dflash_config={"block_size": BLOCK_SIZE, "mask_token_id": 3, "target_layer_ids": TAPS},
        )
        torch.manual_seed(0)
        self.model = dflash().DFlashDraftModel(config).to(target.device)
        self._train(replies, steps)
        for parameter in self.model.eval().parameters():
            parameter.data = parameter.data.bfloat16().float()

    def save(self, folder):
        write_config(folder, self.model.config.to_diff_dict())
        tensors = {name: value.bfloat16() for name, value in self.model.state_dict().items()}
        save_file(tensors, folder / "model.safetensors")
        return folder

    @torch.no_grad()
    def drafts(self, reply):
        """For each token of the reply, the drafts that follow it."""
        tokens, states = self._read([reply])
        anchors = torch.arange(reply.prompt_length, len(reply.tokens), device=tokens.device)
        return self._logits(tokens, states, anchors[None])[0].argmax(-1).tolist()

    def _train(self, replies, steps):
        tokens, states = self._read(replies)
        # A few channels are far larger than the rest, and would drown them.
        scales = states[:BATCH_SIZE].flatten(0, 1).abs().median(0).values
        states /= scales
        bounds = [[reply.prompt_length, len(reply.tokens) - 1] for reply in replies]
        first, last = torch.tensor(bounds, device=tokens.device)[..., None].unbind(1)
        ahead = torch.arange(1, BLOCK_SIZE, device=tokens.device)
        labels = torch.nn.functional.pad(tokens, (0, BLOCK_SIZE), value=UNKNOWN)
        optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps)
        for _ in range(steps):
            rows = torch.randint(len(replies), (BATCH_SIZE,), device=tokens.device)
            places = torch.rand(BATCH_SIZE, ANCHORS_PER_TEXT, device=tokens.device)
            anchors = (first[rows] + places * (last - first)[rows]).long()
            with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
                logits = self._logits(tokens[rows], states[rows], anchors)
            due = labels[rows[:, None, None], anchors[..., None] + ahead]
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 2), due.flatten(), ignore_index=UNKNOWN, reduction="none"
            )
            (losses.view_as(due) * WEIGHT_PER_POSITION**ahead).mean().backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        self.model.fc.weight.data /= scales

    @torch.no_grad()
    def _read(self, replies):
        """Their padded tokens, and the target's states at the taps."""
        texts = [torch.tensor(reply.tokens) for reply in replies]
        tokens = pad_sequence(texts, True, UNKNOWN).to(self.target.device)
        states = [
            dflash().extract_context_feature(
                self.target.model(part, output_hidden_states=True, use_cache=False).hidden_states,
                TAPS,
            )
            for part in tokens.clamp(min=0).split(4 * BATCH_SIZE)
        ]
        return tokens, torch.cat(states)

    def _logits(self, tokens, states, anchors):
        """Runs all blocks at once. Each sees itself, and the text before its anchor."""
        batch, length = tokens.shape
        text = torch.arange(length, device=tokens.device).expand(batch, -1)
        rows = torch.arange(anchors.shape[1] * BLOCK_SIZE, device=tokens.device)
        block, offset = rows // BLOCK_SIZE, rows % BLOCK_SIZE
        starts = anchors[:, block]
        inputs = torch.where(offset == 0, tokens.gather(1, starts), self.model.mask_token_id)
        sees_text = text[:, None] < starts[..., None]
        sees_block = (block[:, None] == block).expand(batch, -1, -1)
        hidden = self.model(
            position_ids=torch.cat([text, starts + offset], dim=1),
            attention_mask=torch.cat([sees_text, sees_block], dim=-1)[:, None],
            noise_embedding=self.target.get_input_embeddings()(inputs),
            target_hidden=states,
        )
        return self.target.lm_head(hidden.unflatten(1, (-1, BLOCK_SIZE))[:, :, 1:])
