import pickle

from skorch.callbacks import Checkpoint

from sksegment import UNetSegmenter


def test_trainer_pickles_in_unet_checkpoint_callback(blobs, tmp_path):
    checkpoint = Checkpoint(None, f_pickle="net.pkl", dirname=str(tmp_path))
    segmenter = UNetSegmenter(widths=(4, 8), mirror_axes=(), effort=0.02, callbacks=[checkpoint])
    segmenter.fit(*blobs(2, (16, 18)))
    net = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert net.history[:, "train_loss"] == [epoch["train_loss"] for epoch in segmenter.history_]
