import pickle
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.loader import DataLoader
from torch_geometric.nn import HypergraphConv

import hypergraph_ar as har
from hypergraph_ar.data.transforms import collate
from tests.helpers.hypergraphs import write_arm_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return har.load(*write_arm_data(tmp_path_factory.mktemp("arm") / "clips"))


@pytest.fixture(scope="module")
def bones(data):
    return har.build_hypergraph("bones", data.layout)


def test_item_has_one_row_per_joint(data, bones):
    dataset = har.HypergraphDataset(data, bones, frames=6)
    assert (len(dataset), dataset.num_classes, dataset.num_features) == (10, 2, 2 * 6 * 3)
    for item, clip in zip(dataset, data, strict=True):
        x, mask = dataset.pipeline(*collate([clip]))
        people, joints = len(clip.joints), item.x.view(5, 2, 6, 3).permute(1, 2, 0, 3)
        assert_close(joints[:people], x[0])
        assert_close(item.mask.permute(1, 2, 0)[:people], mask[0])
        assert not joints[people:].any() and not item.mask[:, people:].any()
        assert (item.clip_id, data.classes[item.y]) == (clip.id, clip.label)
        assert har.Hypergraph.from_pyg(item) == bones


def test_per_clip_hyperedges_follow_shared_hyperedges(data, bones):
    graphs = list(map(har.Hypergraph.from_pyg, har.HypergraphDataset(data, bones, "knn:2")))
    clip_graphs = [har.build_hypergraph("knn:2", data.layout, clips=[clip]) for clip in data]
    assert graphs == [bones | graph for graph in clip_graphs]
    assert len(set(graphs)) > 1


@pytest.mark.parametrize("per_clip", [None, "knn:2"])
def test_batched_output_equals_per_item_output(data, bones, per_clip):
    dataset = har.HypergraphDataset(data, bones, per_clip, frames=4, people=1)
    torch.manual_seed(0)
    hot, conv = har.HoTLayer(12, 8, "1->n", 3), HypergraphConv(12, 8)
    for layer in (
        lambda d: hot(d.x, d.edge_index, d.batch),
        lambda d: conv(d.x, d.edge_index, d.edge_weight),
    ):
        batched = torch.cat([layer(batch) for batch in DataLoader(dataset, batch_size=4)])
        assert_close(batched, torch.cat([layer(item) for item in dataset]))


def test_split_follows_protocol_after_shuffle(data, bones):
    train, test = har.HypergraphDataset(data, bones).shuffle().split()
    for subset, indices in ((train, data.split().train), (test, data.split().test)):
        assert sorted(item.clip_id for item in subset) == sorted(data.ids[i] for i in indices)


def test_item_mutation_does_not_affect_other_items(data, bones):
    dataset = har.HypergraphDataset(data, bones)
    item = dataset[0]
    item.edge_index.zero_(), item.edge_weight.zero_(), item.edge_name.clear()
    assert har.Hypergraph.from_pyg(dataset[1]) == bones


def test_dataset_is_picklable(data):
    dataset = har.HypergraphDataset(data, per_clip="knn:1")
    assert_close(pickle.loads(pickle.dumps(dataset))[3].x, dataset[3].x)


def test_unlabeled_clip_has_class_minus_one(data, bones):
    unlabeled = replace(data, clips=[replace(data[0], label=None)])
    assert har.HypergraphDataset(unlabeled, bones)[0].y.tolist() == [-1]


def test_dataset_rejects_missing_or_mismatched_hypergraph(data):
    with pytest.raises(har.InputError, match="per_clip="):
        har.HypergraphDataset(data)
    with pytest.raises(har.InputError, match="on layout 'sbu'"):
        har.HypergraphDataset(data, har.build_hypergraph("bones", "sbu"))


@pytest.mark.parametrize("per_clip", [None, "knn:2"])
@pytest.mark.parametrize("normalise", ["scene", "body"])
def test_geometry_attributes_follow_hyperedges_in_batch(data, bones, per_clip, normalise):
    dataset = har.HypergraphDataset(
        data, bones, per_clip, frames=4, normalise=normalise, geometry=True
    )
    (batch,) = DataLoader(dataset, batch_size=len(dataset))
    x = batch.x.view(-1, 2, 4, 3)
    assert len(batch.edge_attr) == len(batch.edge_mask) == batch.edge_index[1].max() + 1
    assert batch.edge_mask[:, 0].all() and not batch.edge_mask[:, 1].all()
    for edge, (features, mask) in enumerate(zip(batch.edge_attr, batch.edge_mask, strict=True)):
        members = batch.edge_index[0, batch.edge_index[1] == edge]
        if len(members) == 2:
            distances = (x[members[0]] - x[members[1]]).norm(dim=-1)
            assert_close(features.view(2, 4, -1)[..., 0], distances * mask)


def test_geometry_attributes_feed_pyg_and_dhg_layers(data, bones):
    dataset = har.HypergraphDataset(data, bones, frames=3, people=1, geometry=True)
    conv, (batch,) = HypergraphConv(12, 5, use_attention=True), DataLoader(dataset, batch_size=10)

    def apply_conv(item):
        return conv(item.x[:, :1].expand(-1, 12), item.edge_index, hyperedge_attr=item.edge_attr)

    assert_close(apply_conv(batch), torch.cat([apply_conv(item) for item in dataset]))
    item, incidence = dataset[0], bones.incidence().float()
    actual = har.Hypergraph.from_pyg(item).to_dhg().e2v(item.edge_attr, aggr="sum")
    assert_close(actual, incidence @ item.edge_attr)
