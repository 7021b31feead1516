//! `-r` on a repository.

use super::*;

#[test]
fn every_model_of_a_repository_or_of_one_folder_is_taken() {
    let (sandbox, _hub) = serving(|sandbox| {
        sandbox.remove(&sandbox.add_set("hub/big/Q4_0")[0]);
        sandbox.remove(&sandbox.add_set("hub/big/Q8_0")[1]);
        sandbox.write("hub/mmproj.gguf", whole());
        sandbox.write("hub/README.md", "text");
    });
    let run = sandbox.gguf("verify -r hf://user/repo --quick").exits(1);
    run.says("3 models: 1 passed, 0 with warnings, 2 failed").says("shard 2 of 3 is missing");
    sandbox.gguf("verify -r hf://user/repo/big --quick").exits(1).says("2 models:");
    assert_eq!(verdict(&sandbox, "-r hf://user/repo/mmproj.gguf"), [""; 0]);
    assert_eq!(verdict(&sandbox, "-r hf://user/repo:Q4_0"), ["shard-missing"]);
    assert_eq!(sandbox.gguf("hash -r hf://user/repo").exits(1).stdout().lines().count(), 5);
    sandbox.gguf("verify hf://user/repo").exits(2).says("add -r");
    sandbox.gguf("verify -r hf://user/repo/typo").exits(3).says("was not found");
}
