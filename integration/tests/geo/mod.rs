//! GEO commands answered from tiles.
