//! What a new file inherits: its mode, owner, access list and attributes, before it takes a byte.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::storage::{Attributes, FileSystem, Open, Permissions, Sink, if_exists};

/// What a new file inherits from old ones. The default is what any new file gets.
#[derive(Clone, Default)]
pub(crate) struct Metadata {
    /// This is `None` if the usual permissions of a new file give nothing away.
    permissions: Option<Permissions>,
    attributes: Attributes,
}

impl Metadata {
    /// For a file that takes the place of this one, if that exists.
    pub fn of_replaced(fs: &dyn FileSystem, path: &Path) -> Result<Self> {
        let Some(stat) = fs.target(path)? else {
            return Ok(Self::default());
        };
        let attributes = fs.attributes(path).or_cannot("read the attributes of", path)?;
        Ok(Self { permissions: stat.permissions, attributes })
    }

    /// For a file that holds bytes of all these files. Nobody may read it who may not read them all.
    pub fn of_sources<'p>(
        fs: &dyn FileSystem,
        sources: impl IntoIterator<Item = (&'p Path, Option<Permissions>)>,
    ) -> Result<Self> {
        let (mut all_permissions, mut shared) = (Vec::new(), None::<Attributes>);
        let mut have_same_access_list = true;
        for (path, permissions) in sources {
            all_permissions.extend(permissions);
            let own = if_exists(fs.attributes(path)).or_cannot("read the attributes of", path)?;
            let Some(own) = own else { continue };
            let shared = shared.get_or_insert_with(|| own.clone());
            have_same_access_list &= shared.access_list == own.access_list;
            for (name, value) in own.of_user {
                shared.of_user.entry(name).or_insert(value);
            }
        }
        let (permissions, attributes) =
            (Permissions::strictest(all_permissions), shared.unwrap_or_default());
        let metadata = Self { permissions, attributes };
        Ok(if have_same_access_list { metadata } else { metadata.for_owner_only() })
    }

    /// For a file that also holds tensors of a donor. That can take readers away, and gives nothing.
    pub fn limited_by(self, donor: &Self) -> Self {
        if donor.is_public() {
            return self;
        }
        let permissions = [self.permissions, donor.permissions].into_iter().flatten();
        let both = Self { permissions: Permissions::strictest(permissions), ..self };
        let have_same_access_list = both.attributes.access_list == donor.attributes.access_list;
        if have_same_access_list { both } else { both.for_owner_only() }
    }

    fn is_public(&self) -> bool {
        self.permissions.is_none() && self.attributes.access_list.is_empty()
    }

    /// In a file with an access list, the group's bits of the mode are the most that anyone on the list
    /// may do. Without the list they would be the group's own rights, so they have to go too.
    fn for_owner_only(&self) -> Self {
        let permissions = self.permissions.unwrap_or(Permissions::PRIVATE).for_owner_only();
        let of_user = self.attributes.of_user.clone();
        Self {
            permissions: Some(permissions),
            attributes: Attributes { of_user, ..Attributes::default() },
        }
    }

    /// How to make a file that will get this metadata, so that nobody else can open it meanwhile.
    pub(super) fn way_to_create(&self) -> Open {
        if self.is_public() { Open::Create } else { Open::CreatePrivate }
    }

    pub fn give_to(&self, sink: &dyn Sink, path: &Path) -> Result<()> {
        if self.permissions.is_some() && self.attributes.access_list.is_empty() {
            sink.remove_access_list().or_cannot("set the permissions of", path)?;
        }
        let mut permissions = self.permissions;
        if !sink.set_attributes(&self.attributes).or_cannot("set the attributes of", path)? {
            permissions = self.for_owner_only().permissions;
        }
        match permissions {
            Some(wanted) => sink.set_permissions(wanted).or_cannot("set the permissions of", path),
            None => Ok(()),
        }
    }
}
