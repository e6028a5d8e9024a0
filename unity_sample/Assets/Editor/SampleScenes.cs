using System;
using System.IO;
using System.Linq;
using UnityEditor;
using UnityEditor.SceneManagement;
using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>Writes the scenes when the project is first opened. It never overwrites one.</summary>
    public sealed class SampleScenes : AssetPostprocessor
    {
        public static readonly string[] Names = { "Balance", "Couriers" };
        const string Folder = "Assets/Scenes";
        const string MaterialPath = Folder + "/Shapes.mat";

        public static string PathOf(string name) => $"{Folder}/{name}.unity";

        // Unlike InitializeOnLoad, this runs once assets have been imported.
        static void OnPostprocessAllAssets(
            string[] imported, string[] deleted, string[] moved, string[] movedFrom, bool didDomainReload)
        {
            if (didDomainReload && !Application.isBatchMode && !Directory.Exists(Folder))
                EditorApplication.delayCall += CreateMissing;
        }

        [MenuItem("Playbridge/Create Missing Scenes")]
        public static void CreateMissing()
        {
            if (EditorApplication.isPlayingOrWillChangePlaymode) return;
            if (Names.All(name => File.Exists(PathOf(name)))) return;
            if (!Application.isBatchMode && !EditorSceneManager.SaveCurrentModifiedScenesIfUserWantsTo()) return;

            // Training goes on while the terminal has the focus.
            PlayerSettings.runInBackground = true;
            PlayerSettings.fullScreenMode = FullScreenMode.Windowed;

            if (!AssetDatabase.IsValidFolder(Folder)) AssetDatabase.CreateFolder("Assets", "Scenes");
            if (!File.Exists(MaterialPath))
                AssetDatabase.CreateAsset(new Material(Shader.Find("Standard")), MaterialPath);
            Create<BalanceScene, BalanceView>("Balance");
            Create<CouriersScene, CouriersView>("Couriers");
            AssetDatabase.SaveAssets();
            EditorSceneManager.OpenScene(PathOf("Balance"));
        }

        static void Create<TScene, TView>(string name) where TScene : MonoBehaviour where TView : AreasView
        {
            if (File.Exists(PathOf(name))) return;
            // The default objects are a camera and a light.
            var scene = EditorSceneManager.NewScene(NewSceneSetup.DefaultGameObjects, NewSceneMode.Single);
            var root = new GameObject(name);
            root.AddComponent<TScene>();
            root.AddComponent<TView>().material = AssetDatabase.LoadAssetAtPath<Material>(MaterialPath);
            if (!EditorSceneManager.SaveScene(scene, PathOf(name)))
                throw new InvalidOperationException($"Can't save {PathOf(name)}.");
        }
    }
}
