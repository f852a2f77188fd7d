//! The VM of a command that takes no other argument. It accepts the flag that all other commands need, too.

#[derive(clap::Args)]
pub struct VmName {
    /// The VM [default: the checkout's]
    name: Option<String>,
    /// The same as NAME
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    vm: Option<String>,
}

impl VmName {
    pub fn get(&self) -> Option<&str> {
        self.name.as_deref().or(self.vm.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    pub name: VmName,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
