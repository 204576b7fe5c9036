import numpy as np
import torch
from support.toy_training import write_toy_encoder

from flagpost_training.export.encoder import export_encoder, restore_encoder
from flagpost_training.networks.encoder import Encoder
from flagpost_training.networks.pretrained import load_pretrained_weights, load_subwords


def test_converted_weights_give_the_pretrained_hidden_states(tmp_path):
    model = write_toy_encoder(tmp_path)
    subwords = [text for text, _ in load_subwords(str(tmp_path))]
    encoder = Encoder(load_pretrained_weights(str(tmp_path), subwords), [2], 1).eval()
    subword_ids = torch.randint(4, len(subwords), (3, 9))
    with torch.no_grad():
        (hidden,) = encoder.iter_hidden_states([subword_ids])
        np.testing.assert_allclose(
            hidden, model.roberta(subword_ids).last_hidden_state.flatten(0, 1), atol=5e-3
        )


def test_exported_encoder_restores_to_its_weights(tmp_path):
    write_toy_encoder(tmp_path)
    subwords = [text for text, _ in load_subwords(str(tmp_path))]
    weights = Encoder(load_pretrained_weights(str(tmp_path), subwords), [1, 2], 2).state_dict()
    restored = restore_encoder(export_encoder(weights, 2))
    for name, tensor in weights.items():
        np.testing.assert_allclose(restored[name], tensor, atol=1e-3, err_msg=name)
