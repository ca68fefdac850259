//! Container images that umoci and skopeo made.

use std::time::Duration;

use crate::samples;
use crate::sandbox::{Sandbox, assert_has, each};
use crate::tools;

pub(crate) const SKOPEO: &str = "skopeo --insecure-policy copy --quiet";

/// The OCI layout `oci`. Its first layer is full of old libraries, and the second gets rid of them in
/// every way there is.
pub(crate) fn image() -> Option<Sandbox> {
    tools::has(&["umoci", "skopeo"]).then_some(())?;
    let sandbox = Sandbox::new();
    sandbox.write("good.so", samples::good());
    sandbox.write("old.so", samples::old());
    let wheel = samples::wheel(&sandbox, "ops", "1.0", &[("ops/_C.so", &samples::good())]);
    sandbox.shell(&format!(
        "umoci init --layout oci; umoci new --image oci:app
        umoci unpack --rootless --image oci:app first; cd first/rootfs
        mkdir -p lib gone/deep emptied
        for name in lib/deleted.so lib/replaced.so gone/deep/a.so emptied/a.so; do cp ../../old.so $name; done
        cp ../../good.so lib/a-original.so; ln lib/a-original.so lib/linked.so
        cd ../..; umoci repack --image oci:app first; umoci tag --image oci:app base
        umoci unpack --rootless --image oci:app second; cd second/rootfs
        rm -r lib/deleted.so gone; cp ../../good.so lib/replaced.so
        python3 -m zipfile -e ../../{wheel} venv/site-packages
        cd ../..; umoci repack --image oci:app second
        umoci insert --rootless --image oci:app --whiteout /lib/a-original.so
        mkdir new; cp good.so new/b.so; umoci insert --rootless --image oci:app --opaque new /emptied
        {SKOPEO} oci:oci:app oci:app:app"
    ));
    Some(sandbox)
}

#[test]
fn layers_apply_in_order_in_every_form_of_an_image() {
    let Some(sandbox) = image() else { return };
    sandbox.shell(&format!(
        "{SKOPEO} oci:app docker-archive:docker.tar:app:1
        {SKOPEO} oci:app oci-archive:oci.tar
        {SKOPEO} oci:app dir:plain
        {SKOPEO} --dest-compress-format zstd docker-archive:docker.tar oci:zstd:app
        gzip -k docker.tar oci.tar; mkdir docker; tar xf docker.tar -C docker"
    ));
    for image in [
        "app",
        "docker.tar",
        "docker.tar.gz",
        "docker",
        "oci.tar",
        "oci.tar.gz",
        "plain",
        "zstd",
    ] {
        let left = [
            "emptied/b.so",
            "lib/linked.so",
            "lib/replaced.so",
            "venv/site-packages/ops/_C.so",
        ];
        assert_eq!(
            sandbox.found(image),
            left.map(|name| format!("{image}!{name}")).join(" ")
        );
        let json = sandbox.json(
            0,
            &format!("verify {image} --gpu 3070 --require-package ops"),
        );
        assert_eq!(each(&json["targets"][0]["packages"], "name"), ["ops"]);
    }

    assert_eq!(sandbox.verdicts(0, "oci --image app --gpu 3070"), "runs");
    sandbox.refuses(
        "verify oci --image latest",
        &["no such image", "app", "base"],
    );
    let both = sandbox.json(1, "verify oci --gpu 3070");
    let failing: Vec<_> = (both["problems"].as_array().unwrap().iter())
        .flat_map(|it| each(&it["evidence"], "path"))
        .collect();
    assert_eq!(failing.len(), 4);
    assert!(both["warnings"][0].as_str().unwrap().contains("--image"));
    assert!(
        failing.iter().all(|path| path.starts_with("oci!base!")),
        "{failing:?}"
    );
}

#[test]
fn an_image_with_a_broken_part_is_an_error() {
    let Some(sandbox) = image() else { return };
    sandbox.shell(&format!("{SKOPEO} oci:app docker-archive:docker.tar:app:1; mkdir docker; tar xf docker.tar -C docker"));
    let largest = "$(ls -S broken/blobs/sha256/* | head -1)";
    for (from, damage, phrase) in [
        ("app", format!("rm {largest}"), "layer is missing"),
        ("app", format!("truncate -s -9 {largest}"), "blobs/sha256/"),
        ("app", format!("echo text > {largest}"), "size differs"),
        ("app", "echo { > broken/index.json".to_owned(), "index.json"),
        (
            "docker",
            "truncate -s -9 broken/manifest.json".to_owned(),
            "manifest.json",
        ),
        (
            "docker",
            "truncate -s 512 $(ls -S broken/*.tar | head -1)".to_owned(),
            "ends too early",
        ),
        (
            "docker",
            "truncate -s 9000 $(ls -S broken/*.tar | head -1)".to_owned(),
            "ends too early",
        ),
    ] {
        sandbox.shell(&format!(
            "rm -rf broken; cp -r {from} broken; chmod -R u+w broken; {damage}"
        ));
        sandbox.refuses(
            "verify broken --gpu 3070 --allow-empty",
            &["`broken!", phrase],
        );
    }
}

#[test]
fn docker_save_of_several_platforms_is_judged_for_each() {
    let Some(sandbox) = image() else { return };
    sandbox.python(
        "import json
index = json.load(open('oci/index.json'))
for entry in index['manifests']:
    is_app = 'app' in entry.pop('annotations').values()
    entry['platform'] = {'os': 'linux', 'architecture': 'amd64' if is_app else 'arm64'}
    if is_app:
        blob = lambda it: 'blobs/' + it['digest'].replace(':', '/')
        layers = [blob(layer) for layer in json.load(open('oci/' + blob(entry)))['layers']]
json.dump(index, open('oci/index.json', 'w'))
json.dump([{'RepoTags': ['app:1'], 'Layers': layers}], open('oci/manifest.json', 'w'))",
    );
    assert_eq!(sandbox.verdicts(0, "oci --image amd64 --gpu 3070"), "runs");
    assert_eq!(sandbox.verdicts(1, "oci --gpu 3070"), "fails");

    // The other platform keeps its manifest, and has no layer here.
    sandbox.python(
        "import json
other, = (it for it in json.load(open('oci/index.json'))['manifests'] if it['platform']['architecture'] == 'arm64')
path = 'oci/blobs/' + other['digest'].replace(':', '/')
manifest = json.load(open(path))
for layer in manifest['layers']:
    layer['digest'] = 'sha256:' + 64 * '0'
json.dump(manifest, open(path, 'w'))",
    );
    assert_eq!(sandbox.verdicts(0, "oci --gpu 3070"), "runs");
}

#[test]
fn each_platform_that_skopeo_copies_to_a_folder_is_an_image() {
    let Some(sandbox) = image() else { return };
    sandbox.python(
        "import hashlib, json
index = json.load(open('oci/index.json'))
for entry in index['manifests']:
    is_app = 'app' in entry.pop('annotations').values()
    entry['platform'] = {'os': 'linux', 'architecture': 'amd64' if is_app else 'arm64'}
kind = index['mediaType'] = 'application/vnd.oci.image.index.v1+json'
data = json.dumps(index).encode()
digest = hashlib.sha256(data).hexdigest()
open('oci/blobs/sha256/' + digest, 'wb').write(data)
index['manifests'] = [{'mediaType': kind, 'digest': 'sha256:' + digest, 'size': len(data)}]
json.dump(index, open('oci/index.json', 'w'))",
    );
    sandbox.shell(&format!("{SKOPEO} --all oci:oci dir:all"));
    assert_eq!(sandbox.verdicts(0, "all --image amd64 --gpu 3070"), "runs");
    assert_eq!(sandbox.verdicts(1, "all --gpu 3070"), "fails");
    sandbox.shell("rm all/*.manifest.json");
    sandbox.refuses("verify all --gpu 3070", &["does not describe an image"]);
}

/// Runs `work` on a thread of its own, so that a deadlock fails the test and does not stall the run.
fn finishes(work: impl FnOnce() + Send + 'static) {
    let (done, wait) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        work();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(300)).unwrap();
}

#[test]
fn layers_are_read_when_every_thread_is_busy_with_one() {
    if !tools::has(&["umoci"]) {
        return;
    }
    let mut sandbox = Sandbox::new();
    sandbox.write("a.so", samples::library("k:75,86 other:75,86"));
    // The noise is more than the threads buffer, so the layer is still being fed while its library is decoded.
    sandbox.shell(
        "mkdir new; mv a.so new; head -c 9000000 /dev/urandom > new/noise
        umoci init --layout oci; umoci new --image oci:app; umoci insert --rootless --image oci:app new /lib",
    );
    sandbox.set("RAYON_NUM_THREADS", "1");
    finishes(move || {
        let report = sandbox.run(0, "verify oci --gpu 3070 --block 256");
        assert_has(&report.stdout, &["runs"]);
    });
}

#[test]
fn a_program_may_verify_on_every_thread_of_its_own_pool() {
    let sandbox = Sandbox::new();
    sandbox.write("a.so", samples::good());
    sandbox.write("b.so", samples::good());
    finishes(move || {
        let (paths, request) = ([sandbox.path("")], archfit::Request::new().gpu("sm_86"));
        let verify = || archfit::verify(&paths, &request, &Default::default(), |_| {});
        for report in rayon::broadcast(|_| verify().unwrap()) {
            assert_eq!(report.targets[0].verdict.to_string(), "runs");
        }
    });
}
