"""The plain, slow ways that the fast paths are checked and timed against."""

import torch
from torch.nn.utils.rnn import pad_sequence


@torch.no_grad()
def scored_alone(model, prompt, answer):
    """The four fields of `Scores`, from one forward pass."""
    tokens = torch.tensor([prompt + answer], device=model.device)
    logits = model(tokens).logits[0, len(prompt) - 1 : -1].float()
    probabilities = logits.softmax(-1)
    each = probabilities[range(len(answer)), answer]
    entropy = torch.special.entr(probabilities[0]).sum()
    return (
        logits.argmax(-1).tolist() == answer,
        each[:-1].prod().item(),
        each[0].item(),
        entropy.item(),
    )


@torch.no_grad()
def generated_alone(model, prompt, new_tokens):
    """One `generate` call. The token that ends the text is left out."""
    tokens = torch.tensor([prompt], device=model.device)
    end = model.generation_config.eos_token_id
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=end,
    )
    return [token for token in output[0, len(prompt) :].tolist() if token != end]


@torch.no_grad()
def decoded_without_cache(model, prompt, new_tokens):
    """The tokens and the states that predict them, from a whole pass for each, as in the paper."""
    tokens, states = list(prompt), []
    for _ in range(new_tokens):
        output = model(
            torch.tensor([tokens], device=model.device), output_hidden_states=True, use_cache=False
        )
        layers = [layer[0, -1] for layer in output.hidden_states]
        states.append(pad_sequence(layers, batch_first=True).cpu())
        tokens.append(output.logits[0, -1].argmax().item())
    return tokens[len(prompt) :], states
